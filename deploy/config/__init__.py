"""What labs and sites keep on disk: folders, keys, addresses, proxies and the app's bundle."""
