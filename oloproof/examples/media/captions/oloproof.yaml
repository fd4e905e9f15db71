version: 1
project: captions
dataset: pictures.jsonl
system:
  callable: captioner:sloppy
  records: [media/v1]
evaluators:
  - type: rubric_judge
    criterion: caption_matches
    provider: openai_compatible
    base_url: http://127.0.0.1:8790/v1
    model: stand-in
    rubric_text: Pass only if the caption gives the colour and the shape in the attached image.
    media: output
