import re


def uncommented(text):
    """A file that `init` wrote, with the groups that it proposes in force."""
    return re.sub(r"(?m)^    # (\w+_groups:$|  \w+: \{kind: )", r"    \1", text)
