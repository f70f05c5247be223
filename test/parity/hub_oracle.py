"""Fills, reads and inspects a cache with Hugging Face's own tools."""

from unittest.mock import patch

from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download
from oracle import logits, logits_of, serve
from transformers import AutoModelForCausalLM, AutoTokenizer


def download(endpoint, cache, files):
    """These files one by one, as transformers does, or without any the whole repository, as `hf download` does."""
    options = {"endpoint": endpoint, "cache_dir": cache, "token": False}
    with patch.object(constants, "HF_HUB_OFFLINE", False):
        for file in files:
            hf_hub_download("owner/model", file, **options)
        if not files:
            snapshot_download("owner/model", **options)


def cached_logits(cache, text):
    ids = AutoTokenizer.from_pretrained("owner/model", cache_dir=cache).encode(text)
    model = AutoModelForCausalLM.from_pretrained("owner/model", cache_dir=cache, dtype="float32")
    return {"ids": ids, "logits": logits_of(model, ids)}


def scan(cache):
    report = scan_cache_dir(cache)
    revisions = [revision for repo in report.repos for revision in repo.revisions]
    return {
        "faults": [str(fault) for fault in [*report.warnings, *report.incomplete_files]],
        "refs": {ref: revision.commit_hash for revision in revisions for ref in revision.refs},
        "blobs": {file.file_name: file.blob_path.name for revision in revisions for file in revision.files},
    }


serve(download, cached_logits, logits, scan)
