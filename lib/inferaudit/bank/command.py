"""`inferaudit bank`: its flags."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import inferaudit
from inferaudit import flags
from inferaudit.errors import InputError

if TYPE_CHECKING:
    from inferaudit.bank.report import BankReport

DEMOS = [flags.Demo("Is my bank whole?", "cache")]
SHARED_FLAGS = {
    "output": Annotated[str | None, Option("--output", "--report", metavar="FILE", help="Write the JSON report here.")]
}


def command(
    shared: flags.Shared,
    paths: Annotated[
        list[str] | None,
        Argument(metavar="[PATH...]", help="Files of vectors, such as .npy, .pt or Parquet, or their folders."),
    ] = None,
    cache_dir: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Instead of PATH: a folder with features.f16.npy. Updates its manifest, and prints JSON to a pipe.",
        ),
    ] = None,
    check: Annotated[
        str | None, Option(metavar="REPORT", help="Read no row: is this still the bank that passed in that report?")
    ] = None,
    expect_rows: Annotated[int | None, Option(metavar="N", help="How many rows each bank should have.")] = None,
    shape: Annotated[str | None, Option(metavar="ROWS,WIDTH", help="For files with no header. ROWS may be -1.")] = None,
    dtype: Annotated[
        str | None,
        Option(metavar="TYPE", help="The number type: of files with no header, or bfloat16 saved as uint16."),
    ] = None,
    tensor: Annotated[str | None, Option(metavar="NAME", help="The tensor or column to verify.")] = None,
    id_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column that must be unique, or none. Default: an obvious one."),
    ] = None,
    chunk: Annotated[
        int | None, Option("--shard-rows", "--chunk", metavar="ROWS", help="Rows per task, instead of --shard-size.")
    ] = None,
    no_update_manifest: Annotated[bool, Option("--no-update-manifest", help="Leave the manifest as it is.")] = False,
    no_torn_check: Annotated[
        bool, Option("--no-torn-check", help="For sparse features: allow pages of zeros.")
    ] = False,
    unit_norm: Annotated[bool, Option("--unit-norm", help="Also flag rows whose length is not 1.")] = False,
    no_repeats: Annotated[bool, Option("--no-repeats", help="Allow runs of rows that repeat others.")] = False,
    padded: Annotated[bool, Option("--padded", help="Allow zero tokens at the end of a row.")] = False,
    max_fills: Annotated[int | None, Option(metavar="N", help="Merge the nearest ranges into N commands.")] = None,
    trust_unchanged: Annotated[
        bool,
        Option("--trust-unchanged", help="With --work-dir: skip local files whose size, times and inode are the same."),
    ] = False,
) -> "BankReport":
    """Is my bank of embeddings whole?

    \b
    Examples:
      inferaudit bank embeddings
      inferaudit bank cache --max-fills 4

    A bank is a matrix with a row for each text, in one file or many. Reads every row, and says which ones to repair.
    """

    if check is not None:
        of_a_scan = expect_rows, shape, dtype, tensor, id_column
        if unit_norm or any(value is not None for value in of_a_scan):
            raise InputError("--check reads no row, so it can test nothing new. Give the other flags to the scan.")
        return inferaudit.check_bank(paths or (), check, cache_dir=cache_dir)
    report = inferaudit.verify_bank(
        paths or (),
        cache_dir=cache_dir,
        chunk=chunk,
        update_manifest=not no_update_manifest,
        torn=not no_torn_check,
        unit_norm=unit_norm,
        repeats=not no_repeats,
        padded=padded,
        expect_rows=expect_rows,
        shape=shape,
        dtype=dtype,
        tensor=tensor,
        id_column=id_column,
        max_fills=max_fills,
        trust_unchanged=trust_unchanged,
        execution=shared.execution,
    )
    if cache_dir is not None and not (sys.stdout and sys.stdout.isatty()):
        shared.as_json = True
    if shared.as_json and sys.stderr.isatty():
        from inferaudit.bank.view import answer

        print(answer(report), file=sys.stderr)
    return report
