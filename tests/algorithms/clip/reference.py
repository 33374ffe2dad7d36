"""DPLCLIP written slowly and plainly: full-length prompts through open_clip's own ``encode_text``."""

import torch
import torch.nn.functional as F


def plain_text(model, tokenizer, texts, tokens):
    """``tokens`` replace placeholders on their way out of the embedding layer."""
    ids = tokenizer([f"{'X ' * len(tokens)}{text}" for text in texts]).to(tokens.device)

    def substitute(module, inputs, embedded):
        return torch.cat(
            [embedded[:, :1], tokens.expand(len(texts), -1, -1), embedded[:, 1 + len(tokens) :]], 1
        )

    with getattr(model, "text", model).token_embedding.register_forward_hook(substitute):
        return model.encode_text(ids)


def plain_logits(method, texts, domains, joint=False):
    """For a list of each domain's preprocessed images. Borrows the method's weights, and none of its code."""
    model, mlp = method.clip.model, method.network
    images = [model.encode_image(x) for x in domains]
    classes = []
    for features in images:
        for layer in mlp.hidden:
            features = F.relu(layer(features))
        tokens = mlp.output(features).mean(0).view(method.settings.num_domain_tokens, -1)
        classes.append(plain_text(model, method.clip.tokenizer, texts, tokens))
    pairs = [(torch.cat(images), torch.cat(classes))] if joint else zip(images, classes, strict=True)
    return torch.cat(
        [model.logit_scale.exp() * F.normalize(i, dim=1) @ F.normalize(t, dim=1).T for i, t in pairs]
    )
