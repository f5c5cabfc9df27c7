"""The native core of aneext. Private."""
