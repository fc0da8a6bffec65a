"""The crossed-regime audit: does step telemetry predict which limit is worth raising?"""
