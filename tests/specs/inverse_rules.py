from harness import Spec

from specs._sparse import draw_rules

SPEC = Spec(
    "inverse_rules",
    lambda taps, outputs, inputs: {"rules": draw_rules(taps, outputs, inputs), "num_inputs": inputs},
    sizes={"taps": 5, "outputs": 21, "inputs": 30},
    large={"taps": 9, "outputs": 3000, "inputs": 5000},
    exact=True,
)
