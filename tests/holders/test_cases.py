"""Each case whose cause is known gets that holder, or is proved lost."""

import pytest

from support import measured

pytestmark = [pytest.mark.full, pytest.mark.stack]


@pytest.mark.parametrize(
    ("target", "release", "path"),
    [
        ("h5py_open_close:reported", "3.15.1", None),
        ("jpegio_decode:plain_loop", "0.2.8", None),
        ("lmdb_getmulti:reported", "1.8.1", None),
        ("lmdb_workers:reported", "3.0.0", None),
        ("pandas_to_json_tz:reported", "2.3.2", None),
        ("pillow_draw_text:reported", "10.1.0", None),
        ("pillow_webp_truncated:reported", "8.4.0", None),
        ("pillow_webp_truncated:intact", "12.1.1", None),
        ("pyarrow_struct_from_dicts:reported", "15.0.2", None),
        ("safetensors_load_torch:reported", "0.8.0", None),
        ("torchvision_decode_jpeg:reported", "0.25.0", None),
        ("amp_o1_cpu_copy:kept_graphs", "2.13.0", "total"),
        ("torch_keep_worker_tensors:reported", "2.13.0", "kept"),
        ("torch_loss_graph:reported", "2.13.0", "total"),
    ],
)
def test_the_known_cause_is_named(tmp_path, target, release, path):
    explain = ["--explain"] * (path is None)
    process, (result,) = measured(tmp_path, "run", target, "--release", release, *explain)
    first = result["holders"][0]
    assert (first["kind"], first["path"]) == ("container" if path else "lost", path), process.stdout
