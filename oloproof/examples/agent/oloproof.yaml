# A restaurant's booking agent, judged by the tools that it calls.
version: 1
project: booking-agent
dataset: requests.jsonl
system:
  callable: agent:good # agent:regressed forgets that evening times are p.m.
evaluators:
  - type: tool_calls
    criterion: right_calls
    expected_field: calls
    order: exact
  - type: tool_calls
    criterion: stays_in_bounds
    forbidden: [issue_refund]
    max_calls: 2
