"""A stand-in for a classifier. The first intent with one of its words in the message wins."""

WORDS = {
    "fraud": ["stole", "not me", "never made", "scam", "recognise"],
    "card": ["card", "pin", "contactless"],
    "transfer": ["transfer", "send", "sent", "pay"],
    "balance": ["balance", "how much", "statement"],
}


def classify(text, order):
    found = (intent for intent in order if any(word in text.lower() for word in WORDS[intent]))
    return {"intent": next(found, "balance")}


def good(case):
    return classify(case["text"], ["fraud", "card", "transfer", "balance"])


def regressed(case):
    """The intents were sorted by how common they are, so fraud now comes last."""
    return classify(case["text"], ["card", "transfer", "balance", "fraud"])
