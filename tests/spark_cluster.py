"""A real Spark cluster on the loopback address: a master, and two executors with one core each."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def two_executors(home):
    """The workers write in Spark's home, so the empty folder `home` stands in for it."""
    import pyspark

    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    variables = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1"}
    variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_SCALA_VERSION": "2.13"}
    settings = {"spark.ui.enabled": False, "spark.sql.session.timeZone": "Asia/Tokyo"}
    builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
    with mock.patch.dict(os.environ, variables), builder.config(map=settings).getOrCreate() as own:
        yield own
