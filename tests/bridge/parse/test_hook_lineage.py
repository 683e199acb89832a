def test_a_lineage_collector_imports_the_providers_only_to_make_an_asset(forks):
    code = """
        import sys
        from airflow.sdk.lineage import HookLineageCollector, get_hook_lineage_collector

        get_hook_lineage_collector().add_input_asset(None, scheme="s3")
        collector = HookLineageCollector()
        before = "airflow.providers.amazon.aws.assets.s3" in sys.modules
        collector.add_input_asset(None, scheme="s3", asset_kwargs={"bucket": "b", "key": "k"})
        result = before, [each.asset.uri for each in collector.collected_assets.inputs]
    """

    assert forks.evaluate(code) == (False, ["s3://b/k"])
