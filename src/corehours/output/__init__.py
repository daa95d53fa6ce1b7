"""Format results as terminal tables or as CSV, JSON, Parquet and Markdown, and write them to their destination."""
