"""`inferaudit work-dir`."""

from typing import Annotated

from typer import Argument, Option

from inferaudit.text import count


def work_dir(
    folder: Annotated[str, Argument(metavar="DIR", help="What was given as --work-dir.")],
    clear: Annotated[bool, Option("--clear", help="Remove every checkpoint. Other files stay.")] = False,
    clear_stale: Annotated[bool, Option("--clear-stale", help="Remove those that this version cannot reuse.")] = False,
) -> None:
    """What does my work directory hold, and can I clear it?

    \b
    Example:
      inferaudit regime sweep --work-dir work
      inferaudit work-dir work --clear-stale
    """
    from inferaudit.runtime.execute.work_dir import contents_of, remove
    from inferaudit.runtime.storage import File

    def amount(files: list[File]) -> str:
        return f"{count(len(files), 'file')}, {sum(file.size for file in files) / 1e6:,.1f} MB"

    held = contents_of(folder)
    print(f"Reusable by this version: {count(held.shards, 'shard')} in {amount(held.current)}")
    print(f"Stale, from other versions or interrupted writes: {amount(held.stale)}")
    if clear or clear_stale:
        remove(removed := held.stale + (held.current if clear else []))
        print(f"Removed {amount(removed)}")
    elif held.current or held.stale:
        print("Add --clear to remove all of it, or --clear-stale to keep what can be reused.")
    else:
        print("Nothing to do: it holds no checkpoints.")
