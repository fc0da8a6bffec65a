import pytest

from inferaudit import redaction


@pytest.mark.parametrize(
    "code", ["timeout", "HTTP_429", "torch.OutOfMemoryError", "503", "-9", "rate-limit", "CUDA_OOM", "APITimeoutError"]
)
def test_a_one_word_error_code_stays(code):
    assert redaction.error_code(code) == code


@pytest.mark.parametrize(
    "text",
    [
        "Patient has flu",
        "https://u:p@host/x",
        "sk-abc",
        "ghp_CANARY1",
        "a8f3k2j9d0s7h4g6",
        "key=abc",
        "10.0.0.7",
        "x@y.example",
    ],
)
def test_other_text_in_an_error_code_becomes_a_digest(text):
    assert redaction.error_code(text) == redaction.digest(text) != redaction.digest(text + "x")
    assert redaction.is_digest(redaction.digest(text))
