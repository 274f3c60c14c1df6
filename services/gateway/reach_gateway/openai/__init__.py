"""OpenAI's chat API, so that any OpenAI client or chat front end reaches any agent."""
