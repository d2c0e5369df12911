"""What a server's workers are told."""

from pathlib import Path

from pydantic import BaseModel

ENVIRONMENT_KEY = "NVMEOPF_WORKER_SETTINGS"


class ServerSettings(BaseModel):
    max_request_bytes: int = 256 * 1024
    public_metrics: bool = False
    device_folders: list[Path] = []
