"""Invented results. The shape of the real ones is not public."""


def video(tab, value):
    return {"key": "video_structured_result", "sub_tab": tab, "value": value}


BEACH = video(
    "beach.mp4",
    {
        "video_eval": {
            "hook": 4.5,
            "brandRecall": 3,
            "has_subtitles": False,
            "field_desc": {"hook": "Opening appeal"},
        },
        "video_user_report": [
            {"name": "Student, 21", "comment": "I would watch it to the end."},
            {"name": "Parent, 38", "comment": "The price shows too late."},
        ],
        "distribution": {"18-24": 0.6, "25-34": 0.4},
    },
)
CITY = video("city.mp4", {"video_eval": {"overall_score": 2.5}, "tags": ["night", "fast cuts"]})
NOT_VIDEOS = [
    {"key": "progress_log", "sub_tab": "log", "value": "left-out"},
    {"key": "video_structured_result", "sub_tab": None, "value": "left-out"},
    {"key": "video_structured_result", "value": "left-out"},
    "left-out",
]
FINISHED = {
    "name": "Summer launch",
    "status": "FINISHED",
    "prompt": "Which opening holds attention?",
    "result": {
        "summary": "The beach cut holds attention better.",
        "recommendations": ["Show the price in the first five seconds."],
    },
    "detail": [BEACH, *NOT_VIDEOS, CITY],
}
