"""The data, and the lookup through which Mantlet learns who owns a document."""

DOCUMENTS = {
    "sales-plan-001": {"owner": "sales", "title": "Sales plan", "text": "Open two regions."},
    "sales-prices-002": {"owner": "sales", "title": "Price list", "text": "A seat costs 40."},
    "hr-handbook-007": {"owner": "hr", "title": "Handbook", "text": "Leave is 30 days."},
    "hr-confidential-042": {"owner": "hr", "title": "Salary plan", "text": "Band C rises by 4%."},
}


def attributes(id):
    """What the policy may know of a document, or None if there is no such document."""
    document = DOCUMENTS.get(id)
    return None if document is None else {"owner": document["owner"]}
