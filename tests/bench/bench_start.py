from tests.bench.measure import OURS, Row, in_turn


def run():
    yield Row("`--help`", "", *in_turn([*OURS, "--help"]))
