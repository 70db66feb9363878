"""Variants that run on a device only when they are named, and the two founding cases that have them."""

import pytest

from leakbench.catalog import load_case, read_case
from leakbench.cli.targets import run_targets
from leakbench.errors import UsageError
from leakbench.history.scenarios import scenarios_of
from leakbench.model.terms import Device, Verdict
from leakbench.runner import launch_of, run_target, stack_for
from leakbench.stacks.checkout import run_git
from support import run

AMP = "amp_o1_cpu_copy"
NAME = f"{AMP}:original_amp_off"


def test_only_a_command_that_names_it_runs_it():
    def runs(*texts):
        return NAME in {target.name for target in run_targets(texts, None, Device.CPU)[0] if not target.skip}

    assert (runs(NAME), runs(AMP), runs()) == (True, False, False)


def test_asv_and_the_nightly_job_need_no_repository_on_a_cpu():
    scenarios = scenarios_of([load_case(AMP)], [Device.CPU])
    assert {scenario.library for scenario in scenarios} == {"torch"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('on_request = ["cpu"]', "on_request names cpu, on which the variant runs anyway"),
        ('stack.kernels = "sm_75"', "stack.kernels: 'sm_75' is not a range of compute capabilities"),
    ],
)
def test_a_wrong_key_is_refused(tmp_path, line, reason):
    folder = tmp_path / "wrong"
    folder.mkdir()
    (folder / "case.toml").write_text(f'library = "six"\n[variants.reported]\n{line}')
    (folder / "workload.py").write_text("def reported(): pass")
    with pytest.raises(UsageError, match=reason):
        read_case(folder)


@pytest.fixture(scope="module")
def original():
    target = load_case(AMP).target("original_amp_off")
    repository = target.stack.library.repository
    if run_git("ls-remote", "--", repository, "HEAD", timeout_s=300).returncode:
        pytest.skip(f"{repository} cannot be reached. Set git's url.<mirror>.insteadOf.")
    return target


def in_stack_of(target, code):
    launch = launch_of(target, stack_for(target))
    return run(launch.python, "-c", code, env=launch.env | {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.full
@pytest.mark.stack
def test_the_reporters_loop_is_flat_on_a_cpu_with_apex_switched_off(original):
    result = run_target(original)

    assert result.verdict is Verdict.FLAT, result.reason
    assert [note for note in result.judgement.notes if "could not read" in note] == []
    (apex,) = (package for package in result.environment.packages if package.name == "apex")
    assert apex.origin.commit == original.stack.library.commit
    code = "import torch; print(torch.__version__, torch.version.cuda, torch.backends.cudnn.version())"
    assert in_stack_of(original, code).stdout == "1.3.0 10.1.243 7603\n"


@pytest.mark.full
@pytest.mark.stack
@pytest.mark.parametrize(
    ("call", "refusal"),
    [
        ("amp.initialize(layer, opt_level='O1')", "expected torch.cuda.FloatTensor"),
        ("amp.initialize(layer, opt_level='O0')", "expected torch.cuda.FloatTensor"),
        ("amp.initialize(torch.nn.ReLU(), opt_level='O1')", "torch.cuda.IntTensor"),
        ("amp.init()", "torch.cuda.IntTensor"),
        ("layer.half()(torch.rand(1, 3, 8, 8).half())", "not supported on CPUType for Half"),
    ],
)
def test_mixed_precision_on_the_reporters_stack_needs_a_gpu(original, call, refusal):
    """The case's README says so, and it is why no variant runs O1 on a CPU."""
    code = f"import torch; from apex import amp; layer = torch.nn.Conv2d(3, 4, 3); {call}"
    assert refusal in in_stack_of(original, code).stderr


@pytest.mark.full
@pytest.mark.stack
@pytest.mark.parametrize("variant", ["training", "training_mmap_threshold"])
def test_the_training_loop_on_the_reporters_petastorm_runs_on_a_cpu(variant):
    result = run_target(load_case("petastorm_transform").target(variant, "0.9.4"))
    assert result.verdict in result.expectation.verdicts, result.reason
