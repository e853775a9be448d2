"""A job whose steps a test runs by itself."""

from evenshard.sources.options import Build
from evenshard.steps.job import Job


def lenient_job(source, work, **options):
    """Rejects and missing labels do not stop it, so that a test can look at them."""
    build = Build(**{"max_rejects": "100%", "max_unlabelled": "100%"} | options)
    return Job.of(source, build, work + "/out", local=True, work=work)
