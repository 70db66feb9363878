"""What the source of a workload shows about a container. A wrong "yes" would accuse a cache."""

import textwrap

import pytest

from leakbench.catalog import function_target
from leakbench.endless import Additions
from leakbench.model.series import Container

PRELUDE = "import collections, functools, itertools, os, threading, uuid\n"


def line_for(tmp_path, source, path="work.kept", function="", kind="list", **fields):
    (tmp_path / "work.py").write_text(PRELUDE + textwrap.dedent(source))
    container = Container(**{"process": "main", **fields}, path=path, function=function, type=kind)
    return Additions(function_target(f"{tmp_path}/work.py:steps")).line_for(container)


def in_a_loop(tmp_path, made, body, loop="for number in itertools.count():", before="pass"):
    lines = textwrap.indent(body, " " * 8)
    source = f"def steps():\n    kept = {made}\n    {before}\n    {loop}\n{lines}\n        yield\n"
    return line_for(tmp_path, source, "kept", "steps")


@pytest.mark.parametrize(
    ("made", "body"),
    [
        ("[]", "kept.append(load())"),
        ("collections.deque()", "kept.appendleft(load())"),
        ("[]", "kept += [load()]"),
        ("''", "kept += f'step {number}'"),
        ("[]", "with lock: kept.append(load())"),
        ("[]", "for _ in range(4): kept.append(load())"),
        ("[]", "kept.append(load())\nif len(kept) > 5: print(sum(kept[-5:]))"),
        ("{}", "kept[number] = load()"),
        ("{}", "kept[f'request {number}', 1] = load()"),
        ("{}", "kept[len(kept)] = load()"),
        ("set()", "kept.add(uuid.uuid4().hex)"),
    ],
)
def test_an_addition_in_every_step_is_named(tmp_path, made, body):
    assert in_a_loop(tmp_path, made, body) == "work.py:6"


@pytest.mark.parametrize(
    ("made", "body"),
    [
        ("[]", "kept.append(1)\nif len(kept) > 10**6: kept.clear()"),
        ("[]", "kept.append(1)\nif len(kept) > 10**6: kept.pop(0)"),
        ("[]", "kept.append(1)\nif late(): del kept[:]"),
        ("[]", "kept.append(1)\nif late(): kept[:] = []"),
        ("[]", "kept.append(1)\nif late(): kept = []"),
        ("[]", "kept.append(1)\nkept = kept[-10**6:]"),
        ("[]", "kept.append(1)\nflush_when_full(kept)"),
        ("[]", "kept.append(1)\nalias = kept"),
        ("[]", "kept.append(1)\nlocals()[name].clear()"),
        ("[]", "if number < 10**6: kept.append(1)"),
        ("[]", "number < 10**6 and kept.append(1)"),
        ("[]", "if number > 10**6: yield; continue\nkept.append(1)"),
        ("[]", "for word in new_words(): kept.append(word)"),
        ("[]", "while len(kept) < wanted(): kept.append(1)"),
        ("[]", "try: kept.append(next(rows))\nexcept StopIteration: pass"),
        ("[]", "with suppress(StopIteration): kept.append(next(rows))"),
        ("[]", "kept.extend(new_words())"),
        ("''", "kept += stream.read(100)"),
        ("shared_list()", "kept.append(1)"),
        ("other = []", "kept.append(1)"),
        ("{}", "kept[number % 10**6] = load()"),
        ("{}", "kept[f'{number % 10**6}'] = load()"),
        ("{}", "key = number % 10**6\nkept[key] = load()"),
        ("{}", "number %= 10**6\nkept[number] = load()"),
        ("{}", "kept[random_key()] = load()"),
        ("{}", "kept.setdefault(word(), 1)"),
        ("{}", "kept[number] = 1\nkept.pop(number - 10**6, None)"),
        ("set()", "kept.add(word())"),
    ],
)
def test_what_may_be_a_cache_is_not(tmp_path, made, body):
    assert in_a_loop(tmp_path, made, body) == ""


def test_keys_that_each_epoch_repeats_are_not_new(tmp_path):
    assert in_a_loop(tmp_path, "{}", "kept[number] = 1", "for number in itertools.cycle(range(10**6)):") == ""


def test_a_phase_of_loading_is_no_proof(tmp_path):
    source = """
        kept = []
        def steps():
            for row in rows():
                kept.append(row)
                yield
            while True:
                yield
    """
    assert line_for(tmp_path, source) == ""


RECORDER = """
    class Recorder:
        def __init__(self):
            self.kept = {{}}
            self.seen = 0
        {decorator}
        def record(self, key):
            self.seen += 1
            self.kept[{key}] = os.urandom(100)
        {method}
    def train():
        recorder = Recorder()
        for number in itertools.count():
            {call}
            yield
    def steps():
        yield from train()
"""


def recorded(tmp_path, key="key", call="recorder.record(number)", method="", decorator=""):
    source = RECORDER.format(key=key, call=call, method=method, decorator=decorator)
    return line_for(tmp_path, source, "recorder.kept", "train", "dict")


@pytest.mark.parametrize("key", ["key", "self.seen"])
def test_it_follows_calls_and_their_arguments(tmp_path, key):
    assert recorded(tmp_path, key) == "work.py:10"


@pytest.mark.parametrize(
    "change",
    [
        {"call": "recorder.record(number % 10**6)"},
        {"call": "if number < 10**6: recorder.record(number)"},
        {"call": "recorder.record(number); recorder = renewed(recorder)"},
        {"call": "threading.Thread(target=recorder.record).start()"},
        {"method": "def reset(self): self.kept = {}"},
        {"method": "def reset(self): self.__init__()"},
        {"method": "def reset(self): getattr(self, 'kept').clear()"},
        {"method": "def rewind(self): self.seen = 0", "key": "self.seen"},
        {"decorator": "@functools.lru_cache(None)"},
    ],
    ids=str,
)
def test_any_way_to_stop_or_to_start_afresh_is_enough(tmp_path, change):
    assert recorded(tmp_path, **change) == ""


PLAIN = "kept = []\ndef steps():\n    kept.append(1)\n"


def test_a_module_beside_the_workload_is_read_too(tmp_path):
    (tmp_path / "tidy.py").write_text("import work\ndef now_and_then():\n    print(len(work.kept))\n")
    assert line_for(tmp_path, f"{PLAIN}import tidy\n") == "work.py:4"
    (tmp_path / "tidy.py").write_text("import work\ndef now_and_then():\n    work.kept.clear()\n")
    assert line_for(tmp_path, f"{PLAIN}import tidy\n") == ""


@pytest.mark.parametrize(
    "fields", [{"kind": "TTLCache"}, {"limit": 10**6}, {"package": "torch"}, {"process": "worker 1"}], ids=str
)
def test_only_the_users_own_plain_container_counts(tmp_path, fields):
    assert line_for(tmp_path, PLAIN, **fields) == ""


def test_a_file_that_cannot_be_parsed_shows_nothing(tmp_path):
    assert line_for(tmp_path, f"{PLAIN}this is not Python\n!") == ""


def test_a_path_without_a_name_shows_nothing(tmp_path):
    assert line_for(tmp_path, PLAIN, path="") == ""


STAGES = """
    class Log{base}:
        def __init__(self):
            self.rows = {made}
        def note(self, key):
            {adds}
    class Other:
        {other}
    class Episode:
        def __init__(self):
            self.turn = 0
        def advance(self):
            self.turn += 1
    {helper}
    def steps():
        log = Log()
        {before}
        for number in itertools.count():
            {step}
            {then}
            yield
"""


def staged(tmp_path, path="log.rows", **parts):
    usual = {"base": "", "made": "[]", "adds": "self.rows.append(key)", "other": "pass", "before": "pass"}
    source = STAGES.format(**usual | {"step": "log.note(number)", "then": "pass", "helper": ""} | parts)
    return line_for(tmp_path, source, path, "steps")


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"then": "model.eval(); print(np.mean(log.rows) if number else 0)"},
        {"helper": "def feed(target, number): target.note(number)", "step": "feed(log, number)"},
        {"base": "(nn.Module)"},
        {
            "before": "hooks = [Log()]",
            "step": "for hook in hooks: hook.note(number)",
            "path": "hooks[0].rows",
        },
        {"before": "for file in files: continue"},
    ],
    ids=str,
)
def test_ordinary_code_around_a_leak_does_not_hide_the_proof(tmp_path, parts):
    assert staged(tmp_path, **parts) == "work.py:7"


@pytest.mark.parametrize(
    "parts",
    [
        {"before": "stage = log", "step": "stage.note(number)", "then": "if late(): stage = Other()"},
        {"other": "def note(self, key): pass", "before": "other = Other()"},
        {
            "before": "hooks = [Log()]",
            "step": "for hook in hooks: hook.note(number)",
            "then": "if late(): hooks.clear()",
        },
        {
            "before": "logs = [Log(), Log()]",
            "step": "logs[number // 10**6].note(number)",
            "path": "logs[0].rows",
        },
        {"then": "library.flush_when_full(log)"},
        {"then": "library.flush_when_full(owner=log)"},
        {"base": "(library.Writer)"},
        {"adds": "self.rows.append(key); library.flush_when_full(self)"},
        {
            "made": "{}",
            "adds": "self.rows[key] = 1",
            "before": "turn = 0",
            "step": "turn += 1; sample = next(samples); log.note(sample.turn)",
        },
        {
            "made": "{}",
            "adds": "self.rows[key] = 1",
            "before": "episode = Episode()",
            "step": "episode.advance(); log.note(episode.turn)",
            "then": "if late(): episode = Episode()",
        },
    ],
    ids=str,
)
def test_another_object_or_code_that_was_not_read_may_end_the_growth(tmp_path, parts):
    assert staged(tmp_path, **parts) == ""


def test_calls_that_lead_round_in_a_circle_show_nothing(tmp_path):
    helper = "def feed(target, number): other = [target]; [feed(x, 1) for x in other]; target.note(number)"
    assert staged(tmp_path, helper=helper, step="feed(log, number)") == ""


def test_a_key_that_is_made_once_for_all_steps_is_not_new(tmp_path):
    source = """
        kept = {}
        def run(name):
            while True:
                kept[name, word()] = 1
                yield
        def steps():
            yield from run(uuid.uuid4())
    """
    assert line_for(tmp_path, source, kind="dict") == ""


@pytest.mark.parametrize("outer", ["for epoch in itertools.count():", "while (epoch := epoch + 1):"])
def test_the_number_of_an_epoch_is_not_new_in_each_step(tmp_path, outer):
    source = f"""
        kept = {{}}
        def steps():
            {outer}
                for word in words():
                    kept[epoch, word] = 1
                    yield
    """
    assert line_for(tmp_path, source, kind="dict") == ""


def test_the_index_of_an_endless_stream_is_new(tmp_path):
    assert in_a_loop(tmp_path, "{}", "kept[number] = batch", "for number, batch in enumerate(stream):")


def test_a_global_counter_is_new(tmp_path):
    source = "kept = {}\nn = 0\ndef steps():\n    global n, kept\n    n += 1\n    kept[n] = 1\n"
    assert line_for(tmp_path, source, kind="dict") == "work.py:7"


SEVERAL = """
    kept = []
    def tidy():
        kept.clear()
    class Cache:
        def put(self):
            kept.pop(0)
    def other_workload():
        Cache().put()
        tidy()
    def steps():
        kept.append(1)
    if __name__ == "__main__":
        other_workload()
"""


def test_code_that_never_runs_does_not_hide_the_proof(tmp_path):
    assert line_for(tmp_path, SEVERAL) == "work.py:13"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kept.append(1)", "kept.append(1); late() and tidy()"),
        ("kept.append(1)", "kept.append(1); late() and other_workload()"),
        ("kept.append(1)", "kept.append(1); library.call_by_name('tidy')"),
        ("kept = []", "kept = []; scheduler.add_job(f'{__name__}:tidy')"),
        ("kept = []", "kept = []; plugins.register(sys.modules[__name__])"),
        ("kept = []", "kept = []; library.later(lambda: Cache().put())"),
        ("def tidy", "@library.every_hour\n    def tidy"),
        ("def tidy()", "def tidy(timer=library.later(kept.clear))"),
        ("class Cache", "class Cache(library.Plugin)"),
        ("class Cache:", "class Cache:\n        timer = library.later(tidy)"),
        ("__name__ ==", "__name__ !="),
    ],
)
def test_code_that_may_run_is_read(tmp_path, old, new):
    assert line_for(tmp_path, SEVERAL.replace(old, new)) == ""


def in_a_dict(tmp_path, made, body, path="history[...]", kind="list"):
    lines = textwrap.indent(body, " " * 8)
    source = f"def steps():\n    history = {made}\n    while True:\n{lines}\n        yield\n"
    return line_for(tmp_path, source, path, "steps", kind)


@pytest.mark.parametrize(
    ("made", "body"),
    [
        (
            "{'loss': [], 'accuracy': []}",
            "history['loss'].append(1)\nprint(history['loss'][-1], len(history))",
        ),
        ("{name: [] for name in NAMES}", "history[name()].append(1)"),
        ("collections.defaultdict(list)", "history['loss'].append(1)"),
        ("{}", "history.setdefault('loss', []).append(1)"),
    ],
)
def test_the_lists_in_a_dict_can_be_endless(tmp_path, made, body):
    assert in_a_dict(tmp_path, made, body) == "work.py:5"


@pytest.mark.parametrize(
    "then",
    [
        "if late(): history['loss'].clear()",
        "if late(): history['loss'] = []",
        "if late(): del history['loss'][:100]",
        "if late(): history.clear()",
        "if late(): history.get('loss').clear()",
        "if late(): history.setdefault('loss', []).clear()",
        "for values in history.values(): trim(values)",
        "trim(history['loss'])",
        "losses = history['loss']",
        "if new(): history['words'].append(1)",
    ],
)
def test_lists_in_a_dict_that_may_be_emptied_are_not(tmp_path, then):
    assert in_a_dict(tmp_path, "{'loss': []}", f"history['loss'].append(1)\n{then}") == ""


def test_only_new_lists_directly_in_the_dict_count(tmp_path):
    body = "history['loss'].append(1)"
    assert in_a_dict(tmp_path, "{'loss': shared_list}", body) == ""
    assert in_a_dict(tmp_path, "{'loss': []}", body, path="history[...][0]") == ""
    assert in_a_dict(tmp_path, "{'loss': []}", body, kind="dict") == ""


@pytest.mark.parametrize(
    ("test", "is_endless"),
    [
        ("number % 100 == 0", True),
        ("number % EVERY == 0", True),
        ("number % 100 == 0 and number < 10**6", False),
        ("number // 10**6 == 0", False),
        ("number % len(kept) == 0", False),
        ("position() % 100 == 0", False),
    ],
)
def test_an_addition_every_so_many_steps(tmp_path, test, is_endless):
    assert bool(in_a_loop(tmp_path, "[]", f"if {test}: kept.append(1)", before="EVERY = 5")) is is_endless


MODEL = """
    class Block(nn.Module):
        def __init__(self):
            self.kept = []
        def forward(self, batch):
            self.kept.append(batch)
    class Net(nn.Module):
        def __init__(self):
            self.block = Block()
        def forward(self, batch):
            return self.block(batch)
    def steps():
        model = Net().to(device)
        optimizer = SGD(model.parameters())
        while True:
            loss = model(load())
            yield
"""


def test_calling_a_model_runs_its_forward(tmp_path):
    assert line_for(tmp_path, MODEL, "model.block.kept", "steps") == "work.py:7"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loss = model(load())", "if calibrating(): model(load())"),
        ("loss = model(load())", "model(load()); model = quantized(model)"),
        ("loss = model(load())", "library.fit(model)"),
        ("return self.block(batch)", "return self.block(batch) if self.training else batch"),
        ("return self.block(batch)", "self.block(batch); self.block.forward = identity"),
    ],
)
def test_a_forward_that_may_stop_being_called_shows_nothing(tmp_path, old, new):
    assert line_for(tmp_path, MODEL.replace(old, new), "model.block.kept", "steps") == ""


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("load(number)", "work.py:7"),
        ("load(name=f'row {number}')", "work.py:7"),
        ("load(number % 10**6)", ""),
        ("load(number); late() and [memo.cache_clear() for memo in all_memos()]", ""),
        ("load(number); load(word())", ""),
        ("load(number); late() and load.cache_clear()", ""),
        ("if number < 10**6: load(number)", ""),
    ],
)
def test_a_memo_without_a_limit_is_endless_if_its_arguments_are_new(tmp_path, body, line):
    source = f"""\
        @functools.cache
        def load(name):
            return os.urandom(100)
        def steps():
            for number in itertools.count():
                {body}
                yield
    """
    assert line_for(tmp_path, source, "work.load", kind="lru_cache") == line


@pytest.mark.parametrize(
    "parts",
    [
        {"adds": "if key % 10 == 0:\n             if full(): return\n             self.rows.append(key)"},
        {
            "adds": "if key % self.every == 0: self.rows.append(key)",
            "other": "@property\n        def every(self): return math.inf if full() else 10",
            "before": "other = Other()",
        },
        {"helper": "def mean(values): values.clear()", "then": "if late(): print(mean(log.rows))"},
        {
            "adds": "self.rows.append(key); late() and self(0)\n        def forward(self, x): self.rows = []",
            "before": "log(0)",
        },
    ],
    ids=str,
)
def test_roundabout_ways_to_stop_growing_are_seen(tmp_path, parts):
    assert staged(tmp_path, adds="if key % 10 == 0: self.rows.append(key)") == "work.py:7"
    assert staged(tmp_path, **parts) == ""


def test_a_declaration_at_the_top_of_a_file_does_no_harm(tmp_path):
    source = "global kept\nkept = {'loss': []}\ndef steps():\n    kept['loss'].append(1)\n"
    assert line_for(tmp_path, source, "work.kept[...]") == "work.py:5"
