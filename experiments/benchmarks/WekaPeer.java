import java.nio.ByteBuffer;
import java.nio.DoubleBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import weka.attributeSelection.ASEvaluation;
import weka.attributeSelection.AttributeEvaluator;
import weka.classifiers.meta.Dagging;
import weka.core.Attribute;
import weka.core.FastVector;
import weka.core.Instance;
import weka.core.Instances;

/**
 * Arguments: Dagging or an attribute evaluator, a file of big-endian doubles in rows, and its number
 * of columns. The first is the class. For Dagging the second is the fold, or 0 if the row only
 * trains. Prints the seconds, then the number of right calls or the scores.
 */
public class WekaPeer {
    public static void main(String[] arguments) throws Exception {
        Instances data = read(Path.of(arguments[1]), Integer.parseInt(arguments[2]));
        Callable<double[]> job = () -> scores(arguments[0], data);
        if (arguments[0].equals("Dagging")) {
            double[] folds = data.attributeToDoubleArray(1);
            double[] tested = Arrays.stream(folds).filter(fold -> fold > 0).distinct().toArray();
            data.deleteAttributeAt(1);
            job = () -> new double[] {rightCalls(data, folds, tested)};
            rightCalls(data, folds, tested[0]); // The first run also compiles.
        } else {
            job.call();
        }
        long start = System.nanoTime();
        double[] result = job.call();
        System.out.println((System.nanoTime() - start) / 1e9 + " "
            + Arrays.stream(result).mapToObj(String::valueOf).collect(Collectors.joining(" ")));
    }

    static double[] scores(String name, Instances data) throws Exception {
        ASEvaluation evaluator =
            ASEvaluation.forName("weka.attributeSelection." + name + "AttributeEval", null);
        evaluator.buildEvaluator(data);
        double[] scores = new double[data.numAttributes() - 1];
        for (int feature = 0; feature < scores.length; feature++) {
            scores[feature] = ((AttributeEvaluator) evaluator).evaluateAttribute(feature + 1);
        }
        return scores;
    }

    static int rightCalls(Instances data, double[] folds, double... tested) throws Exception {
        int right = 0;
        for (double fold : tested) {
            Instances train = new Instances(data, 0), test = new Instances(data, 0);
            for (int row = 0; row < folds.length; row++) {
                (folds[row] == fold ? test : train).add(data.instance(row));
            }
            Dagging model = new Dagging();
            model.buildClassifier(train);
            for (int row = 0; row < test.numInstances(); row++) {
                Instance sample = test.instance(row);
                right += model.classifyInstance(sample) == sample.classValue() ? 1 : 0;
            }
        }
        return right;
    }

    static Instances read(Path file, int width) throws Exception {
        DoubleBuffer values = ByteBuffer.wrap(Files.readAllBytes(file)).asDoubleBuffer();
        FastVector columns = new FastVector(), classes = new FastVector();
        for (int at = 0; at < values.limit(); at += width) {
            while (classes.size() <= values.get(at)) {
                classes.addElement("c" + classes.size());
            }
        }
        columns.addElement(new Attribute("class", classes));
        for (int column = 1; column < width; column++) {
            columns.addElement(new Attribute("g" + column));
        }
        Instances data = new Instances("simulated", columns, 0);
        data.setClassIndex(0);
        while (values.hasRemaining()) {
            double[] row = new double[width];
            values.get(row);
            data.add(new Instance(1, row));
        }
        return data;
    }
}
