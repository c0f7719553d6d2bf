from tests.remote.fixtures import hub, minio, remote, s3, sdk_settings  # noqa: F401
