class Workflows:
    def __init__(self, *a):
        pass

    def routes(self):
        return []
