from .data.sequences import Sequences as Sequences
from .data.streams.tfrecords import TFRecords as TFRecords
from .drivers.search.run import SearchResult as SearchResult
from .drivers.search.run import search as search
from .errors import ArchitectureError as ArchitectureError
from .errors import ClusterError as ClusterError
from .errors import ConfigError as ConfigError
from .errors import DataError as DataError
from .errors import InternalError as InternalError
from .errors import NasrunError as NasrunError
from .errors import SearchError as SearchError
from .errors import StorageError as StorageError
from .evaluation import evaluate as evaluate
from .evaluation import run as run
from .inference.stored_model import load_model as load_model
from .inference.trained_model import TrainedModel as TrainedModel
from .problem import Problem as Problem
from .result import Result as Result
from .table_problem import problem_from_table as problem_from_table
from .workers.pool import Workers as Workers

__version__: str
