"""ASGDRO in Hugging Face's Trainer. A tiny BERT with random weights stands in for a pretrained one."""

import torch
from transformers import BertConfig, BertForSequenceClassification, TrainingArguments

from asgdro_plugin.trainers.huggingface import ASGDROTrainer

torch.manual_seed(0)
examples = [
    {"input_ids": ids, "labels": int(ids[0] > 4), "group": int(ids[1] > 7)}
    for ids in torch.randint(1, 10, (256, 4))
]
config = BertConfig(
    vocab_size=10, hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
)

arguments = TrainingArguments(
    "runs/huggingface", learning_rate=0.01, gradient_accumulation_steps=2, report_to=[]
)
trainer = ASGDROTrainer(
    BertForSequenceClassification(config), arguments, train_dataset=examples, num_groups=2, rho=0.2
)
trainer.train()
print(f"Loss {trainer.evaluate(examples)['eval_loss']:.3f}, group weights {trainer.robust.group_weights}")
