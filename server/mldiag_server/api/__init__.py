"""The HTTP API and its charts. It only reads, so no request can change a run."""
