"""The settings that turn a table into a study."""

from slidemix.cohort.config import FoldConfig, TableConfig
from slidemix.config import Config
from slidemix.tasks.config import TaskConfig


class StudyConfig(Config):
    table: TableConfig = TableConfig()
    folds: FoldConfig = FoldConfig()
    tasks: TaskConfig = TaskConfig()
