export class LiveLab {}
