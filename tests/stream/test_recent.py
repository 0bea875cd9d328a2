from robomix.sources.recent import Recent


def test_the_least_recently_used_value_goes_first_and_the_newest_always_stays():
    recent, made = Recent(budget=4, size=len), []

    def get(text):
        return recent.get(text, lambda: made.append(text) or text)

    asked = ["aa", "bb", "aa", "cc", "aa", "bb", "too long", "too long", "bb"]
    assert [get(text) for text in asked] == asked
    assert made == ["aa", "bb", "cc", "bb", "too long", "bb"]
