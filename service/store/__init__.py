"""Everything that outlives a process: a database, and files in the data directory. All calls block."""

from service.settings import Settings
from service.store.database import Database
from service.store.datasets import Datasets
from service.store.folders import Folders
from service.store.jobs import Jobs
from service.store.models import Models
from service.store.queue import Queue


class Store:
    def __init__(self, settings: Settings) -> None:
        self.folders = Folders(settings.data_dir)
        self.database = Database(settings.database_url, self.folders.database)
        self.changes = self.database.changes
        self.models = Models(self.database, self.folders)
        self.datasets = Datasets(self.database, self.folders)
        self.jobs = Jobs(self.database, self.folders)
        self.queue = Queue(self.database, self.folders, settings)
