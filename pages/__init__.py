"""The app's pages, one script each, and the components that they share."""
