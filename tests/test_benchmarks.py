"""`make bench` must keep running, and count what it says it counts."""

import pytest
import torch
from torch import nn

from actline import Dataset
from actline.segment.mstcn import MSTCN
from benchmarks import synthetic, timing
from benchmarks.__main__ import main
from benchmarks.parts.networks import flops

pytestmark = pytest.mark.slow


def test_the_benchmarks_run_at_tiny_sizes_and_leave_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(timing, "MATMUL_SIZE", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that it is put back
    sizes = "--frames 16 --width 4 --scored-recordings 2 --rounds 1 --tasks score --rows 2000"
    places = "--folder", str(tmp_path), "--breakfast", str(tmp_path / "absent")
    # Left out for their time: the larger networks, and the commands that train and segment.
    chosen = "networks loss scoring size tables --backbones mstcn planner one-shot"
    main([*chosen.split(), *sizes.split(), *places, "--threads", str(torch.get_num_threads())])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line]
    assert [row[0] for row in rows if row[1:2] == ["inference"]] == ["mstcn", "planner", "one-shot"]
    assert [row[1] for row in rows if row[0] == "score"] == ["1", "10"]
    assert [row[0] for row in rows[-3:]] == ["20", "200", "2,000"]
    assert not any(tmp_path.iterdir())


def test_products_in_place_and_in_fused_layers_are_counted():
    network, features = MSTCN(5, 3, n_stages=1, n_layers=1, width=4), torch.randn(1, 5, 10)
    dilated = (9 + 10 + 9) * 4 * 4  # the outer taps each miss a frame
    assert flops(lambda: network(features)) == 2 * (10 * (5 * 4 + 4 * 4 + 4 * 3) + dilated)
    assert flops(lambda: nn.LSTM(5, 4)(features.permute(2, 0, 1))) == 2 * 10 * (5 + 4) * 16
    q = torch.randn(1, 1, 10, 4)
    assert flops(lambda: nn.functional.scaled_dot_product_attention(q, q, q)) == 4 * 10 * 10 * 4


def test_synthetic_features_lie_as_the_fields_do(tmp_path):
    data = Dataset.open(synthetic.write_dataset(tmp_path, 2, 5000, 40))
    assert data[0].features.shape == (5000, 40) and data[0].features.flags.f_contiguous
    assert data[0].features.std() == pytest.approx(1, abs=0.05)
