"""One seeded sequence of what a user does in a real client, and what must hold after it."""

import random
import re
import shutil
import traceback
from collections import Counter
from contextlib import ExitStack, closing
from difflib import unified_diff
from itertools import groupby

from examples.model_server import Bill, ModelServer
from strands_pond import Pond

from ..support.clients import Strands
from ..support.stores import bytes_under
from .releases import RELEASES
from .script import WORD, kind_of, words_in

LENGTH = 8
IMPORT = "import"
CHANCE_OF_IMPORT = 0.4

_OUTPUT_TOKENS = re.compile(r'"output(?:_tokens)?": ?(\d+)')
_TOKENS = f"SELECT model, {', '.join(f'sum({name}) AS {name}' for name in Bill._fields[1:])} FROM messages GROUP BY 1"


def judge(driver_class, release, seed, folder, steps=None):
    """Run a sequence, drawn from the seed unless it is given. Returns a report of what went wrong, or None."""
    with ExitStack() as stack:
        sequence = Sequence(driver_class, release, seed, folder, stack)
        faults = _faults_of(lambda: sequence.play(steps)) or [
            fault for check in sequence.checks() for fault in _faults_of(check)
        ]
    options = f"--release {release} " if release else ""
    again = f"python -m tests.judge {driver_class.name} {options}--seed {seed} --steps {','.join(sequence.steps)}"
    return "\n".join([*faults, f"To repeat it: {again}"]) if faults else None


def _faults_of(check):
    try:
        check()
    except Exception:
        return [traceback.format_exc(limit=-4)]
    return []


class Sequence:
    def __init__(self, driver_class, release, seed, folder, stack):
        self.seed, self.folder, self.stack = seed, folder, stack
        self.model = stack.enter_context(ModelServer(distinct_bills=True))
        (folder / "work").mkdir(parents=True)
        self.driver = stack.enter_context(closing(driver_class(self.model, folder / "home", folder / "work", release)))
        self.pond = self.new_pond("step-by-step")
        self.steps = []
        self.visited = set()
        self.owners = {}
        """The session in which each word was first used."""
        self.seen_words, self.seen_outputs = set(), set()
        """What was in the client's files at some import: words, and the output counts that tell responses apart."""

    def play(self, steps):
        for step in steps or self.drawn_steps():
            self.steps.append(step)
            self.do(step)
        self.do(IMPORT)

    def drawn_steps(self):
        dice = self.dice("steps")
        yield "prompt"
        for _ in range(LENGTH - 1):
            if dice.random() < CHANCE_OF_IMPORT:
                yield IMPORT
            yield dice.choice(sorted(self.driver.actions))

    def do(self, step):
        if step == IMPORT:
            self.import_into(self.pond)
            stored = self.driver.stored_text()
            self.seen_words.update(WORD.findall(stored))
            self.seen_outputs.update(map(int, _OUTPUT_TOKENS.findall(stored)))
        else:
            getattr(self.driver, step)()
            assert not self.model.refusals, self.model.refusals
            self.visited.add(self.driver.session_id)
            self.owners = dict.fromkeys(self.driver.script.words, self.driver.session_id) | self.owners

    def checks(self):
        """In this order, since the later ones add to the store, and the last erases from it."""
        return [
            self.tokens_are_as_billed,
            self.each_prompt_is_kept_once,
            self.only_the_users_sessions_are_listed,
            self.import_once_and_ask_at_home,
            self.native_resume_sends_the_same,
            self.foreign_resume_has_the_same,
            self.one_import_gives_the_same,
            self.erased_text_stays_away,
        ]

    def tokens_are_as_billed(self):
        billed = _totals(bill for bill in self.model.bills if bill.output_tokens in self.seen_outputs)
        assert billed or not self.driver.records_usage, "The client's files hold no usage."
        _assert_same(_totals(Bill(**row) for row in self.pond.sql(_TOKENS)), billed, "Tokens in SQL")

    def each_prompt_is_kept_once(self):
        """Also those that the client has since deleted, or copied to a fork."""
        prompts = sorted(word for word in self.seen_words if kind_of(word) == "prompt")
        rows = self.pond.sql("SELECT search_text FROM messages WHERE role = 'user' AND stream = ''")
        stored = [word for row in rows for word in set(WORD.findall(row["search_text"] or "")) if word in prompts]
        _assert_same(sorted(stored), prompts, "Prompts in SQL")
        for word in prompts:
            history = self.pond.history(self.owners[word])
            assert any(word in message.text for message in history), f"{word} is not in its session's history."

    def only_the_users_sessions_are_listed(self):
        _assert_same(sorted(session.id for session in self.pond.sessions()), sorted(self.visited), "Sessions")

    def import_once_and_ask_at_home(self):
        """From here on the client is a turn ahead of both stores, and that turn's request is the truth."""
        self.once = self.new_pond("once")
        self.import_into(self.once)
        self.session_id, self.question = self.driver.session_id, self.driver.script.word("aside")
        self.at_home = self.driver.ask_model(self.question)

    def native_resume_sends_the_same(self):
        with closing(self.driver.elsewhere(self.folder / "fresh-home")) as twin:
            resumed = twin.take_up(self.pond, self.session_id)
            sent = twin.comparable(twin.ask_model(self.question))
        assert (resumed.fidelity, resumed.omitted) == ("native", {}), resumed
        _assert_same(sent, self.driver.comparable(self.at_home), "A native resume")

    def foreign_resume_has_the_same(self):
        others = [(other, release) for other, release in RELEASES if other.name != self.driver.name]
        other, release = self.dice("target").choice(others)
        with closing(other(self.model, self.folder / "abroad", self.driver.cwd, release, self.driver.script)) as target:
            target.take_up(self.pond, self.session_id)
            self.assert_due(target.ask_model(self.question), f"A resume in {release or other.name}")
        assert not self.model.refusals, self.model.refusals

    def one_import_gives_the_same(self):
        stepwise, once = (self.resumed_in_strands(pond) for pond in (self.pond, self.once))
        self.assert_due(stepwise, "A resume in Strands")
        _assert_same(stepwise, once, "Importing step by step")
        for item in stepwise:
            kinds = {kind_of(word) for word in words_in(item)} & {"result", "failure"}
            if item.kind == "result" and kinds:
                assert item.failed == ("failure" in kinds), f"The status is wrong: {item}"

    def erased_text_stays_away(self):
        self.model.reply = self.driver.reply
        victim = self.dice("victim").choice(list(dict.fromkeys(self.owners.values())))
        # A call's word names a file, which a client may list again.
        words = {word for word, owner in self.owners.items() if owner == victim and kind_of(word) not in _NOT_ERASED}
        self.pond.erase(victim, cascade=True)
        for step in ("move", "fork"):
            if step in self.driver.actions:
                self.do(step)
        if has_forked := self.driver.session_id not in (self.session_id, victim):
            self.driver.send(new_prompt := self.driver.planned())
        self.import_into(self.pond)
        self.pond.import_path(self.copy_of_files())

        held = bytes_under(self.folder / "step-by-step").decode("latin-1") + str(self.pond.sql("SELECT * FROM parts"))
        _assert_same(sorted(words.intersection(WORD.findall(held))), [], f"What is left of {victim}")
        assert not has_forked or self.pond.search(new_prompt), "A later fork's own turn was not imported."

    def copy_of_files(self):
        sessions = self.driver.sessions
        source = sessions if sessions.is_dir() else sessions.parent
        return shutil.copytree(source, self.folder / "backup" / "copied", ignore_dangling_symlinks=True)

    def resumed_in_strands(self, pond):
        strands = Strands(self.model, self.folder / "strands", self.driver.cwd)
        resumed = strands.resume(pond, self.session_id)
        assert resumed.omitted.keys() <= {"injected", "reasoning"}, f"More was left out: {resumed.omitted}"
        return strands.carry_on(pond, resumed, self.question)

    def assert_due(self, sent, what):
        _assert_same(_outline(sent), _outline(self.driver.due_abroad(self.at_home)), what)

    def import_into(self, pond):
        report = pond.import_path(self.driver.sessions)
        assert not report.problems and not report.unknown, report

    def new_pond(self, name):
        return self.stack.enter_context(Pond(self.folder / name / "pond.db", fsync=False))

    def dice(self, purpose):
        """Each purpose has its own, so that a sequence given as steps is checked as it was when drawn."""
        return random.Random(f"{self.driver.name} {self.driver.release} {self.seed} {purpose}")


_NOT_ERASED = ("call", "aside")
_PLACES = {
    "reply": {"assistant", "user", "system", "result"},
    "call": {"call", "hosted"},
    "task": {"call"},
    "result": {"result"},
    "failure": {"result"},
    "prompt": {"user", "system"},
    "file": {"user", "system", "result"},
    "aside": set(),
}
"""The kinds of item in which a word counts. A summary, or a subagent's answer, is a reply on the user's side."""


def _outline(sent):
    """The words of each turn, where they are first used. Clients differ in how they order the parts of one turn."""
    sides = {}
    for item in sent:
        for word in words_in(item):
            if item.kind in _PLACES[kind_of(word)]:
                sides.setdefault(word, "model" if item.kind in ("assistant", "call", "hosted") else "user")
    return [(side, *sorted(words)) for side, words in groupby(sides, sides.get)]


def _totals(bills):
    totals = Counter()
    for bill in bills:
        totals.update({(bill.model or "", name): getattr(bill, name) or 0 for name in Bill._fields[1:]})
    return sorted((+totals).items())


def _assert_same(got, expected, what):
    before, after = ([repr(item) for item in items] for items in (expected, got))
    lines = unified_diff(before, after, "expected", "got", n=2, lineterm="")
    assert before == after, "\n".join([f"{what}:", *(line[:2000] for line in lines)])
