"""The schema as it is today, one module a subject. A new database is made from these.

Every change also needs a migration for the databases that exist; a test holds the two together.
"""

from sqlalchemy import MetaData

metadata = MetaData()
