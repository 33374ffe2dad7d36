"""One problem in the plain loop and in each trainer. Run as a module, this is one of two processes.

An epoch is 5 batches in each process, so with 2 accumulated its last step has only one.
"""

import os
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from torch.utils.data import DataLoader, SequentialSampler

from asgdro_plugin import ASGDRO

BATCH, BATCHES, ACCUMULATED, EPOCHS, STEPS, CLIP = 3, 5, 2, 2, 3, 0.5
OPTIONS = {"rho": 0.5, "eta": 0.5}


def examples(processes):
    random = torch.Generator().manual_seed(0)
    return [
        {
            "input_ids": torch.randint(1, 20, (2 + i % 5,), generator=random),
            "labels": i % 2,
            "group": i % 7 % 3,
        }
        for i in range(BATCH * BATCHES * processes)
    ]


def padded(rows):
    """Batches differ in length, so they cannot simply be joined."""
    ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    others = {name: torch.tensor([row[name] for row in rows]) for name in rows[0].keys() - {"input_ids"}}
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), **others}


def parts():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    steady = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.5}
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=20, **sizes, **steady)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)


def losses_of(model):
    def losses(batch):
        logits = model(batch["input_ids"], batch["attention_mask"]).logits
        return F.cross_entropy(logits, batch["labels"], reduction="none")

    return losses


def plain(processes, options):
    model, optimizer, scheduler = parts()
    robust = ASGDRO(model, optimizer, 3, max_grad_norm=CLIP, **options)
    for _ in range(EPOCHS):
        for batch in DataLoader(examples(processes), BATCH * ACCUMULATED * processes, collate_fn=padded):
            robust.step(losses_of(model), batch, groups=batch["group"])
            scheduler.step()
    return model, robust


def accelerate(folder, processes, options, resumes):
    from accelerate import Accelerator

    from asgdro_plugin.trainers.accelerate import AcceleratedASGDRO

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED)
    model, optimizer, scheduler = parts()
    loader = DataLoader(examples(processes), BATCH, collate_fn=padded)
    prepared, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(scheduler)
    robust = AcceleratedASGDRO(accelerator, prepared, optimizer, 3, max_grad_norm=CLIP, **options)
    if resumes:
        accelerator.load_state(folder / "0")
    for epoch in range(resumes, EPOCHS):
        for batch in loader:
            with accelerator.accumulate(prepared):
                if robust.step(losses_of(prepared), batch, groups=batch["group"]):
                    scheduler.step()
        accelerator.save_state(folder / str(epoch))
        accelerator.wait_for_everyone()
    return model, robust


def trainer_for(folder, rows, options, **arguments):
    from asgdro_plugin.trainers.huggingface import ASGDROTrainer

    class InOrder(ASGDROTrainer):
        def _get_train_sampler(self, *_):
            return SequentialSampler(self.train_dataset)

    arguments |= {"per_device_train_batch_size": BATCH, "gradient_accumulation_steps": ACCUMULATED}
    arguments |= {"num_train_epochs": EPOCHS, "max_grad_norm": CLIP, "use_cpu": True, "report_to": []}
    model, *optimizers = parts()
    args = transformers.TrainingArguments(str(folder), save_steps=2, disable_tqdm=True, **arguments)
    return InOrder(model, args, padded, rows, optimizers=optimizers, num_groups=3, **options)


def huggingface(folder, processes, options, resumes):
    trainer = trainer_for(folder, examples(processes), options)
    trainer.train(str(folder / "checkpoint-2") if resumes else None)
    trainer.accelerator.wait_for_everyone()
    assert trainer.evaluate(examples(processes))["eval_loss"] > 0
    return trainer.model, trainer.robust


def lightning_module(options):
    from asgdro_plugin.trainers.lightning import ASGDROModule

    class Module(ASGDROModule):
        def __init__(self):
            super().__init__(3, **options)
            self.model, self.optimizer, self.scheduler = parts()

        def losses(self, batch):
            return losses_of(self.model)(batch)

        def configure_optimizers(self):
            return [self.optimizer], [{"scheduler": self.scheduler, "interval": "step"}]

    return Module()


def lightning_trainer(**arguments):
    from lightning import Trainer

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", max_epochs=EPOCHS, use_distributed_sampler=False, **quiet, **arguments)


def lightning(folder, processes, options, resumes):
    from lightning.pytorch.callbacks import ModelCheckpoint

    module, saving = lightning_module(options), ModelCheckpoint(folder, save_top_k=-1)
    flags = {"accumulate_grad_batches": ACCUMULATED, "gradient_clip_val": CLIP, "callbacks": saving}
    trainer = lightning_trainer(devices=processes, **flags)
    loader = DataLoader(
        examples(processes)[int(os.environ.get("RANK", 0)) :: processes], BATCH, collate_fn=padded
    )
    trainer.fit(module, loader, ckpt_path=folder / f"epoch=0-step={STEPS}.ckpt" if resumes else None)
    assert trainer.global_step == EPOCHS * STEPS
    return module.model, module.robust


def check(trainer, folder, processes, options):
    expected = plain(processes, options)
    for resumes in (False, True):
        pair = expected, trainer(folder, processes, options, resumes)
        reached = ([model.state_dict(), robust.group_weights] for model, robust in pair)
        torch.testing.assert_close(*reached, atol=2e-5, rtol=0)


if __name__ == "__main__":
    check(globals()[sys.argv[1]], Path(sys.argv[2]), 2, OPTIONS)
    print("passed", flush=True)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
