"""The provider's work inside an agent session: showing mail, waking, and answering."""
