"""Timing helpers. Import this first: it holds BLAS to one thread."""

import os
import statistics
import time

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def timed(job, *arguments, **options):
    """The processor time of a call, and its result."""
    began = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - began, result


def median_seconds(job, repeats=9, inner=1):
    job()
    return statistics.median(seconds(lambda: [job() for _ in range(inner)]) for _ in range(repeats)) / inner


def table(title, header, rows):
    """Print a Markdown table."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def main(parts):
    """Run the parts named on the command line, or all of them."""
    import click

    @click.command()
    @click.argument("chosen", nargs=-1, type=click.Choice([part.__name__ for part in parts]))
    def command(chosen):
        for part in parts:
            if not chosen or part.__name__ in chosen:
                part()

    command()
