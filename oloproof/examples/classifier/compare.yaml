version: 1
rules:
  - {id: f1-holds, metric: macro_f1, kind: non_inferiority, margin: 0.1}
  - {id: fraud-is-caught, metric: fraud_recall, min: 0.75}
