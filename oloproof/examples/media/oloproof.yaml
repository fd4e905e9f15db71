# A thumbnailer, broken and fixed, whose images are checked without a model.
version: 1
project: thumbnails
dataset: data/photos.jsonl
system:
  callable: thumbnails:broken
  records: [media/v1]
evaluators:
  - type: media_check
    criterion: thumbnail_fits
    kind: image
    formats: [png, jpeg, webp]
    max_width: 256
    max_height: 256
    max_bytes: 50000
  - type: image_matches_reference
    criterion: looks_like_photo
    reference_field: photo
    max_colour_distance: 24
