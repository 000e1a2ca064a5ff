"""The Recommender: ids and filters, fresh events, cold start, explanations and exports."""
