class Needs:
    def __init__(self, job, team, recipe):
        pass

    def check_loading(self, inputs):
        pass

    def check_surveyed(self, *a):
        pass

    def check(self, *a):
        return 0
