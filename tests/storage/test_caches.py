from robomix.storage import bounded_cache


def test_the_least_recently_used_result_goes_first_and_one_over_budget_is_not_kept():
    made = []

    @bounded_cache(budget=4, size=len)
    def get(text):
        made.append(text)
        return text

    asked = ["aa", "bb", "aa", "cc", "aa", "bb", "too long", "too long", "bb"]
    assert [get(text) for text in asked] == asked
    assert made == ["aa", "bb", "cc", "bb", "too long", "too long"]
