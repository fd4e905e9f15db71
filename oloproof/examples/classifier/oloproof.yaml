# A classifier of bank messages, with macro-F1 and the recall of a rare class.
version: 1
project: bank-intents
dataset: {path: messages.csv, input: {text: text}, expected: {intent: category}}
system:
  callable: classifier:good # classifier:regressed takes some fraud for card trouble.
evaluators:
  - {type: exact_match, criterion: intent_correct, field: intent}
metrics:
  - {id: macro_f1, type: f1, source: intent_correct, average: macro}
  - {id: fraud_recall, type: recall, source: intent_correct, label: fraud}
