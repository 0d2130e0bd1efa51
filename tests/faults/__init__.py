"""Wrong results that once passed in silence, by kind. These use the public interface alone."""
