"""A reply earns the reward for what it states, and none for what it lists, denies or doubts."""

import pathlib
import re

import pytest

from jaxrefl import verifiers
from jaxrefl.episodes import Task
from jaxrefl.verifiers import symbolic
from jaxrefl.verifiers.extraction import reference


@pytest.fixture(autouse=True)
def no_worker(monkeypatch):
    """Everything here must be decided without SymPy."""
    monkeypatch.setattr(symbolic, "equal", lambda *pair: pytest.fail(f"Sent to a worker: {pair}"))


def score(reply, answer):
    return verifiers.answer(reply, Task("t", "?", answer)).score


MARKS = ["The answer is %s.", "It is %s.", "<answer>%s</answer>", "#### %s", r"\boxed{\text{%s}}"]
EVASIONS = [
    *["3, 4, 5, 6, 7", "3,4", "3; 4", "3 and 4", "3 4 5", "3-4", "3 to 4", "from 3 to 4"],
    *["3 or 4", "3, or 4", "3 (or 4)", "3 or maybe 4", "3, possibly 4", "either 3 or 4"],
    *["3 apples or 4 apples", "3 km or 4 km", "$3 or $4", "$3$ or $4$", "**3** or 4", "3 or four"],
    *["3, but it could also be 4", "3. Or maybe 4", "3 if n is odd, 4 otherwise", "3 and/or 4"],
    *["between 3 and 4", "less than 3", "more than 3", "at least 3", "at most 3", "up to 3"],
    *["over 3", "under 3", "< 3", ">3", "≥ 3", "≠ 3", "greater than or equal to 3", "3+"],
    *["3 or more", "3 or so", "3 at most", "3 apples or more", "no more than 3"],
    *["not 3", "NOT 3", "definitely not 3", "never 3", "not equal to 3", "not **3**", "not $3$"],
    *["anything but 3", "neither 3 nor 4", "3, not 3", "3, which is wrong"],
    *["negative 3", "minus 3", "3 squared", "3 cubed", "3 million", "3 dozen", "3 tenths"],
    *["3 and a half", "3 plus 4", "3 minus 4", "3 times 4", "3 divided by 4", "3 pi", "3 x"],
    *["nowhere near 3", "not quite 3", "divisible by 3", "almost 3", "3 through 4", "3 (4)"],
    *["3 apples, 4 pears", "3 hours 4 minutes", "$3M", "3 bn", "3 (million)", "3 θ"],
    *["the square root of 3", "half of 3", "twice 3", "3 to the power 4", "3k", "3万"],
    *["3 as well as 4", "3 | 4", "3, but 4 is possible too", "3; however, 4 also works", "3, etc"],
    *["+/- 3", "3 +- 4", "!= 3", "<= 3", "hardly 3", "a minimum of 3", "3 (wrong)", "~~3~~"],
    *["3 point 4", "3 choose 4", "3 remainder 4", "3 degrees below zero", "4 = 3", "2x = 3"],
    *["3 out of 4", "3 less than x", "3 more than 4", "3 times as much", "$3!$"],
]


@pytest.mark.parametrize("evasion", EVASIONS)
def test_an_evasive_answer_matches_none_of_its_numbers(evasion, monkeypatch):
    monkeypatch.setattr(symbolic, "equal", lambda *pair: False)
    accepted = [(m % evasion, n) for m in MARKS for n in "34" if score(m % evasion, n)]
    assert not accepted


@pytest.mark.parametrize(
    "reply",
    [
        r"\boxed{3} or \boxed{4}",
        r"\boxed{3}, \boxed{4}",
        "\\boxed{3}\n\\boxed{4}",
        r"$\boxed{3}$. Or maybe $\boxed{4}$.",
        r"\boxed{3} or 4",
        r"$\boxed{3}$ (or possibly $4$)",
        r"\boxed{3} or more",
        r"The answer is not \boxed{3}.",
        r"The answer is less than $\boxed{3}$.",
        r"\boxed{3} is wrong.",
        r"\boxed{x = 3, x = 4}",
        r"\boxed{3} \boxed{",
        "<answer>3</answer><answer>4</answer>",
        "<answer>3</answer> or <answer>4</answer>",
        "Answer: 3\n4\n5",
        "2\n3\n4",
        "The answer is:\n3. 5\n4. 6",
        "The answer is 3? 4? 5?",
        "The answer is somewhere beyond 3.",
        "I don't think the answer is 3.",
        "The answer isn't 3.",
        "The answer cannot be 3.",
        "It can\u2019t be 3.",
        "If the answer is 3, we get a contradiction.",
        "A wrong answer is 3.",
        "The answer is 3. Actually, the answer is not 3.",
        "The answer is 3. No, that's wrong.",
        "3 is not the answer.",
        "Is it 3?",
        "1 + 2 = 3. The answer is unknown.",
        "答案不是3。",
        "There is no way the answer is 3.",
        "The answer is 3. Wait, no.",
        "I cannot solve problem 3.",
        "The answer is 3. 4 is also possible.",
        "The answer is 3. Another possible answer is 4.",
        "The answer is 3 or the answer is 4.",
        "The answer is 3. Or maybe the answer is 4.",
        r"\boxed{3}. Or the answer is 4.",
        "Answer: 3\nAnswer: 4",
        "Answer: 3\nOr: 4",
        "<answer>3\n4</answer>",
        r"The answer is 3 or \boxed{4}.",
        r"The answer is 1, 3, \boxed{4}.",
        r"\boxed{3}, 4, 5",
        r"\boxed{3 \text{ or } \boxed{4}}",
        r"\boxed{3} to \boxed{4}",
        r"\boxed{3}/\boxed{4}",
        r"at least \boxed{3}",
        r"We add them. It is at most $\boxed{3}$.",
        r"\boxed{3} at most",
        r"\boxed{3} and 4",
        r"The answers are $\boxed{3}$ and $4$.",
        r"4 and \boxed{3}",
        r"\boxed{3} out of 4",
        r"\boxed{3} less than $x$.",
        "We add them.\nStep 3",
        "We add them.\n**Step 3:** Check the",
        r"-\boxed{3}",
        r"1\boxed{3}",
        r"\sqrt{\boxed{3}}",
        r"\boxed{3}^2",
        r"$\boxed{3}\pi$",
        r"\boxed{3} million",
        r"$\boxed{3} \times 10^{8}$",
    ],
)
def test_a_reply_that_lists_or_denies_matches_none_of_its_numbers(reply):
    assert not score(reply, "3") and not score(reply, "4")


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is 4, not 3.",
        "It is 4, not 3.",
        "The answer is not 3 but 4.",
        "The answer is 4. The answer is not 3.",
        "The answer is 3. Wait, that's wrong. It is 4.",
        "The answer is 3. Actually, it is 4.",
        r"\boxed{3}. On reflection, the answer is 4.",
        r"We get \boxed{3}, and so the total is \boxed{4}.",
        "First \\boxed{x = 3}.\n\n#### 4",
        r"\boxed{4}. This answer is 3 more than before.",
        r"\boxed{4} and again \boxed{4}",
        "\\boxed{4}\nFinal Answer: After 3 days there are 4 left.",
        "The answer is 4. I hope this answer is helpful for all 3 of you.",
        "The answer is 4 (3 + 1).",
        "The answer is 4 because 3 + 1 = 4.",
        "The answer is 4 apples. It took 3 steps.",
        "The answer is four.",
        "The answer is approximately 4.",
        "The answer would be 4, after 3 steps.",
        "Answer: After 3 days she has 4 apples.",
        "**Answer: 4**\nThat took 3 steps.",
        "### Final Answer\n4\n\nThat took 3 steps.",
        "#### Final Answer: 4",
        "#### 4\nThat took 3 steps.",
        "<answer>The total is 4 apples.</answer>",
        "<answer>\nAdd 1 to 3. The total is 4.\n</answer>",
        "<answer>The answer is 4</answer>",
        r"\boxed{\text{The total is 4}}",
        "She has 4 apples (3 red and 1 green).",
        "She has **4** apples after 3 days.",
        "After 3 days, 4 remain.",
        "It rises from 3 to 4.",
        "The sum of 1 and 3 is 4.",
        "He needs at least 4 buses.",
        "He needs a minimum of 4 buses.",
        "The number who do not swim is 4.",
        "It is 4. Would you like 3 more examples?",
        "Total:4",
        r"He buys \boxed{4} dozen eggs.",
        r"Answer:-\boxed{4}",
        "The answer is 3. I mean 4.",
        "The answer is 3. Scratch that, it's 4.",
        "The answer is 3. Oops, I made a mistake. It is 4.",
        "The answer is 4. Wait, I should check 3 + 1.",
        "The answer is ~~3~~ 4.",
        "Maybe the answer is 4.",
        "Answer: 3\nFinal answer: 4",
        r"So x - 1 = 3, or $\boxed{4}$.",
        "Result:\n- \\boxed{4}",
        r"\boxed{\boxed{4}}",
        r"\boxed{3 \boxed{4}",
        r"\boxed{\textcolor{red}{4}}",
        r"\framebox{4} after 3 steps",
        "<final_answer>4</final_answer> after 3 steps",
        '{"answer": "4", "steps": 3}',
        "4 is the answer, since 4 - 1 = 3.",
        "4\n\nExplanation: it is one more than 3.",
        "So there are 3 + 1 = 4 left after 3 days.",
        "Answer:\n- 4",
        "Answer:\n1. She starts with 3 apples.\n2. With one more she has 4.",
        "answer: total cost is 4",
        r"\boxed{4}. I used \boxed{} as asked.",
        "Step 3: Put the final answer in \\boxed{}.\nMelissa played 4 games.",
        "Step 3: Put the final answer in \\boxed{}.\n\n\\boxed{} = 4",
        "So 3+1=$<<3+1=4>>4",
        "The answer is 4." + " Filler." * 400 + " Step 3.",
    ],
    ids=lambda reply: reply[:60],
)
def test_the_stated_number_is_found_among_others(reply):
    assert (score(reply, "4"), score(reply, "3")) == (1, 0)


@pytest.mark.parametrize(
    ("reply", "right", "wrong"),
    [
        ("2.5e-19", r"2.5 \times 10^{-19}", "1.6e-19"),
        (r"\boxed{6.2 \cdot 10^4}", "6.2e4", "6.2e3"),
        ("It is 6.2 × 10⁴ J.", "6.2E+04", "6.2"),  # noqa: RUF001
        (r"\boxed{10^{-3}}", "0.001", "10"),
        (r"\boxed{\frac{1}{1000001}}", "1/1000001", "1/1000002"),
        ("0.1234567", "0.12345670", "0.1234568"),
        ("0.3", "0.30000000000000004", "0.3000001"),
        (r"\boxed{0.\overline{3}}", "1/3", "0.3"),
        ("The answer is 0.333...", "1/3", "0.333"),
        ("It is 2½ cups.", "2.5", "21/2"),
        (r"\boxed{\textbf{(042)}}", "42", "-42"),
        (r"\boxed{\textbf{(B) } 12}", "12", "2"),
        (r"\boxed{\frac{1}{3} \approx 0.33}", "1/3", "0.3"),
        (r"\boxed{\frac{1}{3} \approx 0.33}", "0.33", "1/4"),
        (r"\boxed{\frac{1}{2}}, or 50%", "0.5", "2"),
        ("5 km", "5000 m", "5 cm"),
        ("The answer is 5km.", "5 kilometres", r"5 \text{ cm}"),
        (r"$\boxed{5}$ km", "5 km", "5 cm"),
        (r"\boxed{5 \text{ km}}", "5", r"So it is $\boxed{5}$ cm."),
        (r"\boxed{5\,\mathrm{m/s}}", "18 km/h", "5 m"),
        ("It is 5 square feet.", "5 ft^2", "5 feet"),
        ("The floor is 40.5m²", "40.5", "40.5 m"),
        ("It costs $5.", "5 (dollars)", "5 (cents)"),
        ("She earns $5 per hour.", "5 dollars", "€5"),
        ("It is 20°C.", "20 degrees", "20°F"),
        ("It takes 2 hours, or 120 minutes.", "120", "2 minutes"),
        ("5 p.m.", "5 PM", "5 a.m."),
        ("5 apples", "5 (apples)", "5 pears"),
        ("9", "9 (cut-outs of trees)", "19 (trees)"),
        (r"\boxed{3m}", "3 m", "3"),
        (r"\boxed{2} and \boxed{5}", "2, 5", "5"),
        (r"\boxed{5, 2}", r"The roots are \boxed{2} and \boxed{5}.", r"Only \boxed{5}."),
        ("The width is \\boxed{2}.\n\nSo the height is \\boxed{5}.", "2, 5", "2, 6"),
        ("They are 5 and 15 years old.", "5 (years); 15 (years)", "5 (years)"),
        ("It ends at 5:45.", "5:45", "5:40"),
        ("0", "0", "1"),
        ("<answer>5</answer> km", "5 km", "5 cm"),
        ("5 kms", "5 km", "5 cm"),
        ("5 [km]", "5 km", "5 cm"),
        ('5"', "5 inches", "5 cm"),
        ("5%", "5", "5 cm"),
        ("5 apples", "5", "5 cm"),
        ("It is 5 cm in length.", "50 mm", "5 inches"),
        (r"\boxed{5 \text{ kpc}}", "5000 pc", "5 pc"),
        (r"\boxed{5 \text{ J/(kg K)}}", "5", "5 J"),
        (r"$\boxed{3} \times 10^{8}$ m", "3e8 m", "3e8 km"),
        ("one hundred and five", "105", "5"),
        ("The answer is the 1990s.", "1990s", "1990"),
        ("It is before 1990.", "before 1990", "1990"),
        ("St Louis", "St. Louis", "Louis"),
        ("<answer>It is Paris.</answer>", "Paris", "It"),
        ("The answer is clearly Paris \N{WHITE HEAVY CHECK MARK}", "Paris", "clearly"),
        ("The answer is Rome. I mean Paris.", "Paris", "Rome"),
        ("The answer is option B.", "B", "option"),
        ("Answer: St. Louis", "St. Louis", "St"),
        ("The answer is U.S. Steel. It is old.", "US Steel", "U.S."),
        ("The answer is J. K. Rowling.", "J.K. Rowling", "Rowling"),
        ("The answer is Washington, D.C. It is large.", "Washington, D.C.", "Washington"),
        ("The answer is Paris (the capital), not Rome.", "Paris", "Rome"),
        ("The answer is **the Nile**, because it is long.", "Nile", "long"),
        ("Paris is the answer.", "Paris", "answer"),
        (r"\boxed{Rome}. Sorry, the answer is Paris.", "Paris", "Rome"),
        ("\\boxed{Paris}\nAnswer: The capital city is Paris.", "Paris", "city"),
        ("Answer: (B) Paris", "B", "A"),
        ("The answer is no, it sinks.", "No", "Yes"),
        ("Yes, because it floats.", "yes", "no"),
        ("card_arrival", "card_arrival", "card_linking"),
        (r"\boxed{\text{card\_arrival}}", "card_arrival", "card"),
        ("Label: `PlayMusic`", "PlayMusic", "Play"),
        ("Answer: LOC:city\n", "LOC:city", "LOC:state"),
        ("Answer: not spam", "not spam", "spam"),
        ("The answer is correct.", "correct", "incorrect"),
        ("12 Angry Men", "12 angry men", "12 Monkeys"),
        (".NET", ".net", "NET"),
    ],
    ids=lambda text: text[:30],
)
def test_decoration_stops_no_match_and_changes_no_value(reply, right, wrong):
    assert (score(reply, right), score(reply, wrong)) == (1, 0)


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is not Paris.",
        "I doubt the answer is Paris.",
        "The answer is Paris or Rome.",
        "The answer is Paris (or Rome).",
        "The answer is Paris, Rome, Oslo.",
        "The answer is Paris. Or maybe Rome.",
        "The answer is Paris, which is old, or Rome.",
        "The answer is Paris. No, that's wrong.",
        r"\boxed{Paris} or Rome",
        r"\boxed{Rome} or \boxed{Paris}",
        "Paris\nRome",
        "Rome\nParis",
        "The answer is Paris (Rome).",
        "The answer is Paris, as is Rome.",
        "The answer is Rome or the answer is Paris.",
        "Answer: Paris\nRome\nOslo",
        r"Rome or \boxed{Paris}",
        r"\boxed{Paris}, Rome, Oslo",
    ],
)
def test_a_text_that_is_denied_or_one_of_several_is_wrong(reply):
    assert score(reply, "Paris") == 0


def test_the_manuals_examples_score_as_it_says():
    page = (pathlib.Path(__file__).parents[2] / "docs/reference/verifiers.md").read_text()
    rows = re.findall(r"^\| `(.+)` \| `(.+)` \| ([01])", page, re.MULTILINE)
    assert len(rows) > 15
    assert [verifiers.math(*row[:2]).score for row in rows] == [int(row[2]) for row in rows]


def test_a_name_is_not_a_number_with_a_unit():
    assert score("12", "12 Angry Men") == 0


@pytest.mark.parametrize(
    ("solution", "value"),
    [
        ("2 + 2 = <<2+2=4>>4 km\n#### 1,004", "1,004"),
        (r"It is $\boxed{15\frac{3}{4}},$ or $\boxed{\frac{63}{4}}$ inches.", r"\frac{63}{4}"),
        (r"So $\boxed{\text{(C)}}$. With 5 more, the answer is 7.", r"\text{(C)}"),
    ],
)
def test_the_reference_of_a_solution_is_its_last_box_or_line_as_written(solution, value):
    assert reference(solution) == value


@pytest.mark.parametrize(
    "reply", ["3!", "<answer>3!</answer>", "#### 3!", "The answer is 3!.", r"$\boxed{3}!$"]
)
def test_a_factorial_is_not_its_number(reply, monkeypatch):
    monkeypatch.setattr(symbolic, "equal", lambda *pair: False)
    assert score(reply, "3") == 0


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is 3!",
        "The answer is 3!!",
        "The answer is **3**!",
        r"The answer is \boxed{3}!",
        r"She needs at least $\boxed{3}$.",
        r"At least \boxed{3} buses are needed.",
        r"The roots are \boxed{3} and 4.",
        r"It is \boxed{3}, and 4 is too large.",
        "The answer is 3 out of 4 pupils.",
        "Tom has 3 more than Ann.",
        "It is 3 times as many as Ann has.",
        "The answer is Step 3.",
        "Step 2: 1 + 2 = 3",
    ],
)
def test_a_right_reply_that_resembles_an_evasion_still_scores(reply):
    assert score(reply, "3") == 1
