"""Prompts that stand in for a task, such as "X" or "test", and teach a policy nothing."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from robomix.base.errors import listing
from robomix.mixture import RobotEntry, is_blank_text, task_runs
from robomix.tools.check.finding import Finding

_WORD = re.compile(r"[^\W\d_]+")
_LONGEST = 60
_MOST_SHOWN = 5
# A prompt is a placeholder if it has one of these words, and otherwise only `_FILLERS`. A word that
# can be a robot's task on its own, such as "empty", "sample" or "reset", must not be listed.
_PLACEHOLDERS = frozenset(
    """
    abc abcd asd asdf blah changeme debug default demo description dummy episode example fixme foo
    foobar instruction instructions ipsum lorem na nan nil none notask null placeholder prompt qwe
    qwerty task tasks tba tbd temp test testing tests tmp todo trial undefined unknown unlabeled
    unlabelled unnamed unspecified untitled dataset recording teleop teleoperation xyz
    测试 測試 任务 任務 无 テスト タスク 테스트 тест prueba teste
    """.split()  # noqa: SIM905
)
_FILLERS = frozenset(
    """
    a an amet available bar baz complete data do dolor enter execute first given goes here is
    just language my name new no not only perform provided run single sit some specified text the
    this v your
    """.split()  # noqa: SIM905
)
# Whole prompts. "valid" is what GR00T's validity annotation holds, and LeRobot and openpi give some
# policies "Execute the robot action." and "do something" where there is no task.
_PHRASES = frozenset(
    {
        "do something",
        "execute the robot action",
        "hello world",
        "n a",
        "not available",
        "not provided",
        "not specified",
        "to do",
        "valid",
    }
)


def is_placeholder(text: str) -> bool:
    """Whether a prompt plainly describes no task. Blank prompts are a finding of their own."""
    if len(text) > _LONGEST or is_blank_text(text):
        return False
    plain = unicodedata.normalize("NFKC", text).lower()
    words = _WORD.findall(plain)
    if not words or " ".join(words) in _PHRASES:
        return True
    letters = set("".join(words))
    if len(letters) == 1 and not any(map(str.isdigit, plain)):
        # In a script without capitals, such as Chinese, one character can be a word. With a digit,
        # a letter can name a place, as on a chessboard.
        [letter] = letters
        if letter != letter.upper():
            return True
    meant = set(words) - _FILLERS
    return bool(meant) and meant <= _PLACEHOLDERS


def check_placeholders(entry: RobotEntry) -> Iterator[Finding]:
    """Find the episodes in which a training sample can get a placeholder as its prompt."""
    runs = task_runs(entry)
    episodes_by_prompt: dict[str, list[int]] = defaultdict(list)
    for episode, choices in zip(
        runs.episodes.tolist(), entry.prompt_choices(runs.starts), strict=True
    ):
        for prompt in choices:
            episodes_by_prompt[prompt].append(episode)
    substitutions = entry.config.prompt_substitutions or {}
    found = {
        prompt: episodes
        for prompt, episodes in episodes_by_prompt.items()
        if is_placeholder(prompt) and any(map(is_placeholder, substitutions.get(prompt, [prompt])))
    }
    if not found:
        return
    prompts = sorted(found, key=lambda prompt: -len(found[prompt]))
    quoted = listing(map(repr, prompts), most=_MOST_SHOWN)
    message = (
        f"the prompt {quoted} is a placeholder"
        if len(prompts) == 1
        else f"the prompts {quoted} are placeholders"
    )
    yield Finding.at(
        (episode for episodes in found.values() for episode in episodes),
        "warning",
        "placeholder_prompt",
        f"{message}, so a policy cannot learn what to do from the text.",
        _fix(entry, prompts[:_MOST_SHOWN]),
    )


def _fix(entry: RobotEntry, prompts: list[str]) -> str:
    # The key of a correction is the stored text, which may differ from the prompt.
    corrections = entry.config.prompt_corrections or {}
    stored = [text for text, corrected in corrections.items() if corrected in prompts]
    stored += [prompt for prompt in prompts if prompt not in corrections.values()]
    lines = json.dumps(dict.fromkeys(stored, "THE TASK"), ensure_ascii=False)
    return (
        f'Say what the robot does, with "prompt_corrections": {lines}. If the episodes show '
        'different tasks, give each its text under "episode_tasks".'
    )
