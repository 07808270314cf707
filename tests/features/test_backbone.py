"""Pooled features of timm's model families, with random weights."""

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from gazenet.errors import InputError
from gazenet.features import backbone
from gazenet.features.backbone import Backbone, load_timm_model, prepare_images

FRAMES = torch.randint(256, (2, 3, 40, 60), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    monkeypatch.setattr(backbone, "supports_bfloat16", lambda device: False)


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet",
        "mobilevit_xxs",  # convolutional, with "vit" in its name
        "swin_tiny_patch4_window7_224",  # channels last
        "test_mambaout",
        "efficientformerv2_s0",  # a fixed input size
        "levit_128s",  # tokens without a class token
    ],
)
def test_backbone_equals_timm_average_pooling(name):
    model = Backbone(name, pretrained=False)
    features = model.network.forward_features(prepare_images(model.network, FRAMES, (224, 224)))
    channel_axis = features.shape[1:].index(model.network.num_features) + 1
    expected = features.movedim(channel_axis, 1).flatten(2).mean(2)
    torch.testing.assert_close(model(FRAMES), expected, atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def transformer():
    return Backbone("test_vit", pretrained=False)


@given(row=st.integers(0, 13), column=st.integers(0, 13))
def test_backbone_selects_the_salient_token_and_the_class_token(transformer, row, column):
    saliency = torch.zeros(len(FRAMES), 14, 14)
    saliency[:, row, column] = 1
    tokens = transformer.network.forward_features(prepare_images(transformer.network, FRAMES, (224, 224)))
    expected = torch.cat([tokens[:, 1 + 14 * row + column], tokens[:, 0]], 1)
    torch.testing.assert_close(transformer(FRAMES, saliency), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "pretrained", "message"),
    [
        ("resnet19", True, "no such model"),
        ("resnet18.typo", True, "no weights with this tag"),
        ("crossvit_tiny_240", False, "several branches"),
    ],
)
def test_backbone_error_names_the_cause(name, pretrained, message):
    with pytest.raises(InputError, match=message):
        Backbone(name, pretrained)


@pytest.mark.parametrize(("error", "message"), [(OSError, "huggingface.co"), (TypeError, "cannot create")])
def test_load_timm_model_pins_the_revision_and_classifies_errors(monkeypatch, error, message):
    def create_model(name, pretrained_cfg_overlay, **options):
        repositories.append(pretrained_cfg_overlay["hf_hub_id"])
        raise error

    repositories = []
    monkeypatch.setattr(timm, "create_model", create_model)
    with pytest.raises(InputError, match=message):
        load_timm_model("mobilenetv2_100")
    assert repositories == ["timm/mobilenetv2_100.ra_in1k@5afa12513b048c79b9147a5d210e9bdc50035481"]
