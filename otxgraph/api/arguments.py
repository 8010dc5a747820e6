"""From the arguments that the public functions share to a job."""

from otxgraph.common.files import StrPath
from otxgraph.runtime.inputs.feed import InputOptions
from otxgraph.runtime.specs import RunOptions
from otxgraph.tasks.dataset import dataset_of
from otxgraph.workflows.job import Job


def job_for(model: StrPath, options: RunOptions, inputs: InputOptions) -> Job:
    """An :class:`otxgraph.Model` brings its dataset, and its settings where none were given."""
    dataset = dataset_of(model)
    return Job(model, dataset.options(options) if dataset else options, inputs, dataset)
