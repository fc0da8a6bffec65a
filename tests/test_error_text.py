"""What is shown of an exception in a user's log."""

import pytest

from inferaudit.privacy.error_text import shown_error


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("AttributeError", "'HeronAttention' object has no attribute 'kv_scale'"),
        ("ModuleNotFoundError", "No module named 'cupy'"),
        ("RuntimeError", "The size of tensor a (1280) must match the size of tensor b (2560)"),
    ],
)
def test_ordinary_errors_are_shown_whole(name, message):
    assert shown_error(name, message) == f"{name}: {message}"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("cannot read https://ann:hunter2@example.com/m?sig=1", "cannot read …"),
        ("invalid key sk-abcDEF0123456789", "invalid …"),
        ("invalid password 123456", "invalid …"),
        ("bad prompt: you are not able to read this", "bad …"),
        ("cannot convert 'you are not able to read this' to int", "cannot convert … to int"),
        ("Jane Doe has diabetes", "… has …"),
        ("out of range [101, 2003, 17, 9, 4410, 102]", "out of range […]"),
        ("cannot connect to 10.0.0.7:8000", "cannot connect to …"),
    ],
)
def test_keys_addresses_and_prompts_are_left_out(message, shown):
    assert shown_error("ValueError", message) == f"ValueError: {shown}"
