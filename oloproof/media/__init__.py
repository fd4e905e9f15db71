"""Read, measure and hash media files, always against their recorded digest."""

PROVIDES = {
    "evaluator": {
        "media_check": "checks:MediaCheck",
        "image_matches_reference": "checks:ImageMatchesReference",
        "video_matches_reference": "checks:VideoMatchesReference",
    },
    "hook": {
        "recorded_files": "files:RecordedFiles",
        "files_intact": "files:all_intact",
        "http_media": "http:HttpMedia",
        "http_uploads": "http:Uploads",
    },
}
