import pytest
import torch
import torch.nn.functional as F

from asgdro_plugin.algorithms import lisa
from asgdro_plugin.data.grouped import Task

GROUPS = torch.arange(16) % 4
LABELS, ATTRIBUTES = GROUPS // 2, GROUPS % 2


@pytest.mark.parametrize("same_label", [False, True])
def test_partners_share_exactly_one_of_label_and_attribute(same_label):
    torch.manual_seed(0)
    drawn = torch.stack(
        [lisa.choose_partners(LABELS, GROUPS, ATTRIBUTES, same_label_first=same_label) for _ in range(50)]
    )
    assert (GROUPS[drawn] == GROUPS ^ (1 if same_label else 2)).all()
    assert len(drawn[:, 0].unique()) == 4


def test_without_the_preferred_partner():
    groups = torch.tensor([0, 2, 5])
    assert lisa.choose_partners(groups // 2, groups, groups % 2, same_label_first=True).tolist() == [
        1,
        0,
        2,
    ]


@pytest.mark.parametrize("micro_batch", [None, 3])
@pytest.mark.parametrize("is_text", [False, True])
def test_the_loss_is_that_of_plain_mixup(wilds_data, monkeypatch, is_text, micro_batch):
    torch.manual_seed(0)
    task = Task((3, 8, 8), ("a", "b"), tuple("wxyz"), None, False, "text" if is_text else None, (0, 1, 0, 1))
    backbone = str(wilds_data / "text_model") if is_text else "small_cnn"
    method = lisa.LISA(backbone=backbone, lr=0, micro_batch=micro_batch).build(task).eval()
    partners, shares = torch.arange(16) ^ 2, torch.rand(16)
    monkeypatch.setattr(lisa, "choose_partners", lambda *_, **__: partners)
    monkeypatch.setattr(torch.distributions.Beta, "sample", lambda *_: shares)
    if is_text:
        inputs, model = {"input_ids": torch.randint(5, 20, (16, 4))}, method.network.model
        model.classifier.weight.data *= 100
        features = model.distilbert(**inputs)[0][:, 0]
        logits = model.classifier(
            model.pre_classifier(torch.lerp(features[partners], features, shares[:, None])).relu()
        )
    else:
        inputs = 9 * torch.randn(16, 3, 8, 8)
        logits = method(torch.lerp(inputs[partners], inputs, shares.view(-1, 1, 1, 1)))
    targets = torch.lerp(torch.eye(2)[LABELS[partners]], torch.eye(2)[LABELS], shares[:, None])
    assert method.update(inputs, LABELS, GROUPS).loss.item() == pytest.approx(
        F.cross_entropy(logits, targets).item(), abs=1e-5
    )
