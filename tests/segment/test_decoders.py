import pytest
import torch

from actline import InputError, SegmentNCM
from actline.segment.cost_sensitive import measure_distances
from actline.segment.decoders import DECODERS, DecoderInput, normalise_rows


def test_ncm_and_sncm_equal_the_authors(golden_json):
    csl = golden_json("csl.json")
    expected = csl["sncm"]
    pairs = zip(expected["train_features"], csl["labels"], strict=True)
    decoder = SegmentNCM(5, 4).fit((torch.tensor(x).T, torch.tensor(y)) for x, y in pairs)
    logits, embedding = (torch.tensor(expected[k]).T for k in ("classifier_logits", "features"))

    for found, key in (
        (decoder.means, "class_means"),
        (measure_distances(decoder, embedding).T, "squared_distances"),
    ):
        torch.testing.assert_close(found, torch.tensor(expected[key]), atol=1e-5, rtol=0)
    evidence = DecoderInput(logits, embedding, torch.nn.Identity(), decoder, None)
    for name, key in (
        ("argmax", "classifier_prediction"),
        ("ncm", "frame_ncm"),
        ("sncm", "result"),
    ):
        assert DECODERS[name](evidence).tolist() == expected[key]
    assert decoder(logits[None], embedding[None]).tolist() == [expected["result"]]


def test_tau_norm_equals_the_authors(golden_json):
    expected = golden_json("csl.json")["baselines"]["tau_norm"]
    found = normalise_rows(torch.tensor(expected["weight"]), expected["tau"])
    torch.testing.assert_close(found, torch.tensor(expected["normalised"]), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["ncm", "sncm"])
def test_a_class_with_no_training_frame_is_never_chosen(name):
    decoder = SegmentNCM(3, 2).fit(
        [(torch.tensor([[1.0, 1, 5], [0, 1, 5]]), torch.tensor([0, 2, -1]))]
    )
    far_from_both = torch.tensor([[-1.0], [0.0]])  # and so nearest to an empty mean
    logits = torch.tensor([[0.0], [9.0], [0.0]])
    assert (
        DECODERS[name](DecoderInput(logits, far_from_both, torch.nn.Identity(), decoder, None)) == 2
    )


def test_sncm_explains_a_wrong_shape_or_class():
    embedding, labels = torch.eye(5, 9), torch.arange(9) % 3
    with pytest.raises(InputError, match="class index 2, but only 2"):
        SegmentNCM(2, 5).fit([(embedding, labels)])
    decoder = SegmentNCM(3, 5).fit([(embedding, labels)])
    for logits in (torch.zeros(9, 3), torch.zeros(4, 1, 3, 9), torch.zeros(3, 8)):
        with pytest.raises(InputError, match=r"must be \(3, T\) and \(5, T\)"):
            decoder(logits, embedding)
